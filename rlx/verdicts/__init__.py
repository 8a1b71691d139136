"""Whether any trained policy should replace the logged controller: the judge, and the pilot that confirms it."""
