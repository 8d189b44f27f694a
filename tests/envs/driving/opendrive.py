"""A one-way fork for CARLA's offline map.

Two lanes of 4 m run 60 m along x. The left one crosses a junction into 60 m of road straight on;
the right one turns right through it, on a radius of 10 m, into another 60 m.
"""

import math


def _road(number, length, start, shape="<line/>", lanes=1, junction=-1, links="", lane_links=""):
    x, y, heading = start
    mark = '<roadMark sOffset="0" type="broken" laneChange="both"/>'
    right = "".join(
        f'<lane id="{-n}" type="driving"><link>{lane_links}</link>'
        f'<width sOffset="0" a="4" b="0" c="0" d="0"/>{mark}</lane>'
        for n in range(1, lanes + 1)
    )
    return f"""
    <road id="{number}" length="{length}" junction="{junction}"><link>{links}</link>
      <planView><geometry s="0" x="{x}" y="{y}" hdg="{heading}" length="{length}">{shape}
      </geometry></planView>
      <elevationProfile><elevation s="0" a="0" b="0" c="0" d="0"/></elevationProfile>
      <lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0">
        <center><lane id="0" type="none">{mark}</lane></center><right>{right}</right>
      </laneSection></lanes>
    </road>"""


def _link(number, length, start, shape, from_lane, to_road):
    links = (
        '<predecessor elementType="road" elementId="1" contactPoint="end"/>'
        f'<successor elementType="road" elementId="{to_road}" contactPoint="start"/>'
    )
    lane_links = f'<predecessor id="{from_lane}"/><successor id="-1"/>'
    return _road(number, length, start, shape, junction=9, links=links, lane_links=lane_links)


_INTO = '<successor elementType="junction" elementId="9"/>'
_OUT_OF = '<predecessor elementType="junction" elementId="9"/>'

# OpenDRIVE's y is the negative of CARLA's.
FORK = f"""<?xml version="1.0"?>
<OpenDRIVE><header revMajor="1" revMinor="4"><geoReference>+lat_0=0 +lon_0=0</geoReference></header>
  {_road(1, 60, (0, 0, 0), lanes=2, links=_INTO)}
  {_road(2, 60, (80, 0, 0), links=_OUT_OF)}
  {_road(3, 60, (72, -16, -math.pi / 2), links=_OUT_OF)}
  {_link(4, 20, (60, 0, 0), "<line/>", -1, 2)}
  {_link(5, 6 * math.pi, (60, -4, 0), f'<arc curvature="{-1 / 12}"/>', -2, 3)}
  <junction id="9">
    <connection id="0" incomingRoad="1" connectingRoad="4" contactPoint="start">
      <laneLink from="-1" to="-1"/></connection>
    <connection id="1" incomingRoad="1" connectingRoad="5" contactPoint="start">
      <laneLink from="-2" to="-1"/></connection>
  </junction>
</OpenDRIVE>"""

# x, y and yaw: both lanes before the fork, far along each branch, and then some places to park.
SPAWN_POINTS = [(5, 2, 0), (5, 6, 0), (130, 2, 0), (70, 66, 90)]
SPAWN_POINTS += [(x, -20, 0) for x in range(0, 80, 10)]
