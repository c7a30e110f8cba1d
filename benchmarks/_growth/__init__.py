"""How the time and memory of every command and heavy function grow with the input."""
