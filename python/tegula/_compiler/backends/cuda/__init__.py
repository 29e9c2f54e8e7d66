"""NVIDIA's chips: PTX, ptxas and cubins."""
