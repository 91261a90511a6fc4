"""Makes the Python functions and their reference from the declarations in include/spool/ops."""
