<mujoco model="cartpole">
  <option timestep="0.008333333333333333"/>
  <visual>
    <headlight active="0"/>
  </visual>
  <default>
    <geom type="box" contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <light directional="true" dir="0.3 0.8 -0.5" ambient="0.4 0.4 0.4" diffuse="0.6 0.6 0.6" specular="0 0 0" castshadow="false"/>
    <camera pos="0 -5 2" xyaxes="1 0 0 0 0 1" fovy="47"/>
    <geom name="floor" type="plane" size="12 12 1" rgba="0.3 0.3 0.3 1"/>
    <geom name="rail" pos="0 0 2" size="4 0.015 0.015" rgba="0.5 0.6 0.5 1"/>
    <body name="cart" pos="0 0 2">
      <joint name="slide" type="slide" axis="1 0 0" damping="10"/>
      <geom size="0.125 0.1 0.1" mass="1" rgba="0.3 0.5 0.9 1"/>
      <body name="pole" pos="0 -0.12 0">
        <joint name="hinge" axis="0 1 0"/>
        <geom pos="0 0 0.47" size="0.03 0.02 0.5" mass="1" rgba="1 0.7 0.3 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="slide" gear="100" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
