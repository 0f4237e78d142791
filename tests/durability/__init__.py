"""What survives kills, power cuts, lost nodes and damage."""
