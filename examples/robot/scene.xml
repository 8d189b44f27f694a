<mujoco model="pup on a floor">
  <include file="pup.xml"/>
  <option timestep="0.004"/>
  <statistic extent="1"/>
  <visual>
    <headlight ambient="0.4 0.4 0.4"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.7 0.8 0.9" rgb2="1 1 1" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.55 0.6 0.65" rgb2="0.65 0.7 0.75" width="64" height="64"/>
    <material name="tiles" texture="tiles" texrepeat="4 4" texuniform="true"/>
  </asset>
  <worldbody>
    <light pos="0 0 3" type="directional" diffuse="0.4 0.4 0.4"/>
    <geom name="floor" type="plane" size="0 0 0.1" material="tiles" rgba="1 1 1 1" contype="1" conaffinity="0"/>
  </worldbody>
</mujoco>
