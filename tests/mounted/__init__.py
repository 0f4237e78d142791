"""Black-box tests of a mounted soakfs."""
