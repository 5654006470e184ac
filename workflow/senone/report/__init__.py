"""An experiment's `report.html`: one page of scores, errors and costs that needs no network.

pandas builds the tables, matplotlib draws the charts, and the template `page.html` lays them out.
"""
