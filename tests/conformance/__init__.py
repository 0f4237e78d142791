"""The same steps, by several users on two nodes, on the plain share and through soakfs."""
