# The generated demo dataset.

source: stand-in        # Selects the generator.
name: Stand-in          # The dataset's name in the export's paths.
rows: 200000            # The number of transactions, from 2,000 to 200,000,000.
seed: 0                 # The generator's random seed.
