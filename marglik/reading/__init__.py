"""Reading the columns of a file as people save it, whether as CSV or as a workbook."""
