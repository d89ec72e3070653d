"""The study-specific sections of reports. A study's module has `build_content(results)`."""
