"""The sections that every report has, whatever its study."""
