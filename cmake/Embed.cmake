# cmake -DPAGE=folder/page.html -DOUTPUT=page.inc -P Embed.cmake
# Writes the page as a C++ string, with its style sheets and scripts inside it.
get_filename_component(folder ${PAGE} DIRECTORY)
file(READ ${PAGE} page)

function(inline pattern tag)
  while(page MATCHES "${pattern}")
    file(READ ${folder}/${CMAKE_MATCH_1} contents)
    string(REPLACE "${CMAKE_MATCH_0}" "<${tag}>\n${contents}</${tag}>" page "${page}")
  endwhile()
  set(page "${page}" PARENT_SCOPE)
endfunction()

inline("<link rel=\"stylesheet\" href=\"([a-z_.]+)\">" style)
inline("<script src=\"([a-z_.]+)\"></script>" script)
file(WRITE ${OUTPUT} "R\"page(${page})page\"\n")
