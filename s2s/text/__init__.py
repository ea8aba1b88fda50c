"""Text processing before and after the search. It needs only the standard library until it splits text.

`s2s export --runtime` joins these modules into one file. So they import nothing else from s2s, they import each
other's names with `from`, and no two define the same name.
"""
