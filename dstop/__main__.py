from dstop.cli.main import main

raise SystemExit(main())
