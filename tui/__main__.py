from convscope.tui.cli import main

raise SystemExit(main())
