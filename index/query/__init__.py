"""What a search does around a backend's nearest neighbours."""
