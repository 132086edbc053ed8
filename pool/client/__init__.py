"""The Python API that controls a pool from another process: `Client`, `Pool` and their asyncio forms."""
