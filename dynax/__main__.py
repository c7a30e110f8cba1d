from dynax.cli import main

raise SystemExit(main())
