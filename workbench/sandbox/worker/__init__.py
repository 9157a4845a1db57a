"""The process in which guests run. It is started by path, and never imports the workbench."""
