"""Kafka's command-line tools, judged by what they print. The tools of one module share a JVM."""
