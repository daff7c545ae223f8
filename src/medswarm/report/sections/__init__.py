"""The sections of the report. The module report/section.py explains how to write one."""
