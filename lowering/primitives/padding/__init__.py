"""What a primitive needs to state its padding rule."""
