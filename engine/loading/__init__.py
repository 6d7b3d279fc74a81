"""From a preset's name or a file to a scene: detect the source's kind, read it, apply the options.

Start at `loader.load_scene`. The built-in data arrives as a `registry.Registry`.
"""
