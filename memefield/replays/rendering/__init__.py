"""Renders boards and episode traces as text, images and GIFs."""
