"""What differs between vendors, from LLVM's output to a file that can be loaded."""
