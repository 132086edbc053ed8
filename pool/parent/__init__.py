"""The parent process. It never imports user code, so it stays small, exits fast and can reload."""
