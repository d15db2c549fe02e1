import sys

from TumorForecastLib.cli import main

sys.exit(main())
