"""Any callable as a function from windows to scores, and a network as data that can be saved."""
