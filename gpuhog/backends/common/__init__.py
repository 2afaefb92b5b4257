"""Steps in NumPy that the back ends and the layers above them share."""
