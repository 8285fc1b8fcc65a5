<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" gp_index="1" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0xf" allowed_nodeset="0x3">
    <object type="Package" gp_index="2" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" gp_index="3" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" gp_index="4" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" gp_index="5" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" gp_index="6" bridge_type="0-1" depth="0" bridge_pci="0000:[00-7f]">
        <object type="PCIDev" gp_index="7" pci_busid="0000:11:00.0" pci_type="0302 [10de:0000] [0000:0000] 00">
          <object type="OSDev" gp_index="8" name="nvml0" osdev_type="1"/>
        </object>
        <object type="PCIDev" gp_index="9" pci_busid="0000:12:00.0" pci_type="0302 [10de:0000] [0000:0000] 00">
          <object type="OSDev" gp_index="10" name="nvml1" osdev_type="1"/>
        </object>
        <object type="PCIDev" gp_index="11" pci_busid="0000:21:00.0" pci_type="0302 [10de:0000] [0000:0000] 00">
          <object type="OSDev" gp_index="12" name="nvml2" osdev_type="1"/>
        </object>
        <object type="PCIDev" gp_index="13" pci_busid="0000:22:00.0" pci_type="0302 [10de:0000] [0000:0000] 00">
          <object type="OSDev" gp_index="14" name="nvml3" osdev_type="1"/>
        </object>
        <object type="PCIDev" gp_index="15" subtype="NVSwitch" pci_busid="0000:30:00.0" pci_type="0680 [10de:22a3] [0000:0000] 00"/>
      </object>
    </object>
    <object type="Package" gp_index="16" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" gp_index="17" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" gp_index="18" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" gp_index="19" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" gp_index="20" bridge_type="0-1" depth="0" bridge_pci="0000:[80-ff]">
        <object type="PCIDev" gp_index="21" pci_busid="0000:91:00.0" pci_type="0302 [10de:0000] [0000:0000] 00">
          <object type="OSDev" gp_index="22" name="nvml4" osdev_type="1"/>
        </object>
        <object type="PCIDev" gp_index="23" pci_busid="0000:92:00.0" pci_type="0302 [10de:0000] [0000:0000] 00">
          <object type="OSDev" gp_index="24" name="nvml5" osdev_type="1"/>
        </object>
        <object type="PCIDev" gp_index="25" pci_busid="0000:a1:00.0" pci_type="0302 [10de:0000] [0000:0000] 00">
          <object type="OSDev" gp_index="26" name="nvml6" osdev_type="1"/>
        </object>
        <object type="PCIDev" gp_index="27" pci_busid="0000:a2:00.0" pci_type="0302 [10de:0000] [0000:0000] 00">
          <object type="OSDev" gp_index="28" name="nvml7" osdev_type="1"/>
        </object>
      </object>
    </object>
  </object>
  <distances2hetero nbobjs="9" kind="25" name="NVLinkBandwidth">
    <indexes length="81">OSDev:8 OSDev:10 OSDev:12 OSDev:14 OSDev:22 OSDev:24 OSDev:26 OSDev:28 PCIDev:15 </indexes>
    <u64values length="23">0 0 0 0 0 0 0 0 450000 </u64values>
    <u64values length="23">0 0 0 0 0 0 0 0 450000 </u64values>
    <u64values length="23">0 0 0 0 0 0 0 0 450000 </u64values>
    <u64values length="23">0 0 0 0 0 0 0 0 450000 </u64values>
    <u64values length="23">0 0 0 0 0 0 0 0 450000 </u64values>
    <u64values length="23">0 0 0 0 0 0 0 0 450000 </u64values>
    <u64values length="23">0 0 0 0 0 0 0 0 450000 </u64values>
    <u64values length="23">0 0 0 0 0 0 0 0 450000 </u64values>
    <u64values length="58">450000 450000 450000 450000 450000 450000 450000 450000 0 </u64values>
  </distances2hetero>
</topology>
