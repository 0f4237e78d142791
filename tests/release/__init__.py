"""What a release ships: the packages, the image and the chart. `tests/run release` builds the packages first."""
