<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <camera name="side" pos="0 -2 0" xyaxes="1 0 0 0 0 1"/>
    <body name="ball">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom size="0.3" mass="2" rgba="1 0 0 1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="rail" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
