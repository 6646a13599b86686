"""What a model holds, how two differ, and what a run of passes did: as data, and as a page.

The JSON that the command line writes is the promised interface; these modules are not.
"""
