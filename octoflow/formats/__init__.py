"""Data files, read and written in chunks of columns. docs/streams.md gives the rules.

    inputs -> blocks of whole rows -> cells -> forms -> a reading for each column -> chunks

Text is read by plain Python, which defines what a file means. The `arrow_` modules do the same for large
files through pyarrow, and hand back to Python whatever they are not sure of.
"""
