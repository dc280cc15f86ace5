"""The pictures of trees."""
