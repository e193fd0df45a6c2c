"""The changes that can be made to a store, each as one or more commits."""
