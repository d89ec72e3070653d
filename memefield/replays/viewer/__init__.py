"""The viewer: one self-contained HTML file with episode traces and the script that shows them."""
