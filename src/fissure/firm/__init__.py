"""The FIRM engine: encoded columns in, a tree record out."""
