"""Speed and accuracy beside other libraries. docs/performance.md has the commands and figures."""
