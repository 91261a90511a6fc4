# Installs the libraries that ${command} loads, but for those of every Linux system.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${command} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+))\\.so")
set(folder ${CMAKE_INSTALL_PREFIX}/lib/spool/bundled)
file(INSTALL ${libraries} DESTINATION ${folder} FOLLOW_SYMLINK_CHAIN)
execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/../scripts/notices ${libraries}
  OUTPUT_FILE $ENV{DESTDIR}${folder}/NOTICES.txt COMMAND_ERROR_IS_FATAL ANY)
