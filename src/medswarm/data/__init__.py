"""Reading a data set as the researcher has it."""
