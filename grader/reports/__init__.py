"""Grade reports: terminal text, HTML, CSV, JSON and JUnit XML."""
