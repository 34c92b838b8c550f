"""The table host, which holds an owner's plain tables and answers private selected sums over them."""
