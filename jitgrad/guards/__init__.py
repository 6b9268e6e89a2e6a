"""What a call reads from outside its trace, and its side effects."""
