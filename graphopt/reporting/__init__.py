"""Model summaries, diffs and optimization reports, as data and as HTML.

The JSON that the command line writes is the promised interface; these modules are not.
"""
