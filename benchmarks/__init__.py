"""The figures of docs/performance.md. Run: make bench"""
