"""AMD's chips: objects, and the code objects that are linked from them."""
