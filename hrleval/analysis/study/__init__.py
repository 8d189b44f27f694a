"""From folders of runs to a study: who is compared, under which conditions."""
