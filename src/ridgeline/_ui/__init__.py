"""`ridgeline ui`: a local server, and one page on which the answer follows the inputs."""
