"""A collection on Milvus, which any number of machines can share."""
