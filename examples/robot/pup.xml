<!-- A four-legged robot of 4.4 kg, with three motors on each leg. -->
<mujoco model="pup">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature="0.005" damping="0.02"/>
    <geom contype="0" conaffinity="1" rgba="0.9 0.6 0.15 1"/>
    <motor ctrlrange="-6 6"/>
    <default class="leg">
      <geom type="capsule" fromto="0 0 0 0 0 -0.13" size="0.017" conaffinity="0"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.13" size="0.02" mass="0.02" rgba="0.15 0.15 0.15 1"/>
    </default>
  </default>

  <worldbody>
    <body name="trunk" pos="0 0 0.29">
      <freejoint/>
      <geom type="box" size="0.17 0.06 0.035" mass="2.8"/>
      <geom type="box" size="0.03 0.035 0.025" pos="0.19 0 0.03" mass="0.2" conaffinity="0"/>
      <site name="imu" size="0.005"/>
      <body name="front_left_thigh" pos="0.15 0.08 0">
        <joint name="front_left_roll" axis="1 0 0" range="-0.7 0.7"/>
        <joint name="front_left_hip" range="-0.5 2"/>
        <geom class="leg" mass="0.25"/>
        <body name="front_left_shin" pos="0 0 -0.13">
          <joint name="front_left_knee" range="-2.5 0"/>
          <geom class="leg" size="0.012" mass="0.08"/>
          <geom name="front_left_foot" class="foot"/>
        </body>
      </body>
      <body name="front_right_thigh" pos="0.15 -0.08 0">
        <joint name="front_right_roll" axis="1 0 0" range="-0.7 0.7"/>
        <joint name="front_right_hip" range="-0.5 2"/>
        <geom class="leg" mass="0.25"/>
        <body name="front_right_shin" pos="0 0 -0.13">
          <joint name="front_right_knee" range="-2.5 0"/>
          <geom class="leg" size="0.012" mass="0.08"/>
          <geom name="front_right_foot" class="foot"/>
        </body>
      </body>
      <body name="rear_left_thigh" pos="-0.15 0.08 0">
        <joint name="rear_left_roll" axis="1 0 0" range="-0.7 0.7"/>
        <joint name="rear_left_hip" range="-0.5 2"/>
        <geom class="leg" mass="0.25"/>
        <body name="rear_left_shin" pos="0 0 -0.13">
          <joint name="rear_left_knee" range="-2.5 0"/>
          <geom class="leg" size="0.012" mass="0.08"/>
          <geom name="rear_left_foot" class="foot"/>
        </body>
      </body>
      <body name="rear_right_thigh" pos="-0.15 -0.08 0">
        <joint name="rear_right_roll" axis="1 0 0" range="-0.7 0.7"/>
        <joint name="rear_right_hip" range="-0.5 2"/>
        <geom class="leg" mass="0.25"/>
        <body name="rear_right_shin" pos="0 0 -0.13">
          <joint name="rear_right_knee" range="-2.5 0"/>
          <geom class="leg" size="0.012" mass="0.08"/>
          <geom name="rear_right_foot" class="foot"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="front_left_roll"/>
    <motor joint="front_left_hip"/>
    <motor joint="front_left_knee"/>
    <motor joint="front_right_roll"/>
    <motor joint="front_right_hip"/>
    <motor joint="front_right_knee"/>
    <motor joint="rear_left_roll"/>
    <motor joint="rear_left_hip"/>
    <motor joint="rear_left_knee"/>
    <motor joint="rear_right_roll"/>
    <motor joint="rear_right_hip"/>
    <motor joint="rear_right_knee"/>
  </actuator>

  <sensor>
    <gyro name="gyro" site="imu"/>
  </sensor>
</mujoco>
