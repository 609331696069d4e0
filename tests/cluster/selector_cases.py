"""One device, and what selectors make of it. $A and $C stand for its attributes and capacities in NVIDIA's domain."""

DRIVER = "gpu.nvidia.com"
DEVICE = {
    "name": "gpu-0",
    "attributes": {
        "type": {"string": "gpu"},
        "productName": {"string": "NVIDIA A100-SXM4-40GB"},
        "architecture": {"string": "Ampere"},
        "profile": {"string": "1g.5gb"},
        "index": {"int": 2},
        "healthy": {"bool": True},
        "driverVersion": {"version": "550.54.15"},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0000:00"},
    },
    "capacity": {"memory": {"value": "40Gi"}, "multiprocessors": {"value": "108"}, "share": {"value": "500m"}},
}


def _lines(text):
    text = text.replace("$A", f"device.attributes['{DRIVER}']").replace("$C", f"device.capacity['{DRIVER}']")
    return text.strip().splitlines()


PASS = _lines(r"""
device.driver == 'gpu.nvidia.com' && $A.type == 'gpu'
$A.profile == '1g.5gb'
$A.productName.lowerAscii().matches('^.*a100.*$') && ($A.index == 0 || $A.index == 2)
$A.architecture == 'Ampere' && $A['index'] in [1, 2] && $A.index >= 2 && $A.index < 2.5
$A.healthy
$C.memory == quantity('40960Mi')
device.attributes[?device.driver].index.orValue(0) == 2
$C.memory.compareTo(quantity('4Gi')) >= 0 && $C.multiprocessors.isGreaterThan(quantity('10'))
$A.driverVersion.isGreaterThan(semver('550.9.0')) && $A.driverVersion.compareTo(semver('550.54.15')) == 0
$C.memory in [quantity('40960Mi')] && $A.driverVersion in [semver('550.54.15+a')]
$C.memory.add(1).isGreaterThan($C.memory) && $C.memory.sub(quantity('39Gi')).asInteger() == 1073741824
sign($C.share.sub(1)) == -1 && !$C.share.isInteger() && $C.memory.asApproximateFloat() > 5
quantity('9007199254740993').isGreaterThan(quantity('9007199254740992')) && quantity('0.1n') == quantity('1n')
!quantity('1000m').isInteger() && !quantity('1.5Gi').isInteger() && quantity('1.5k').isInteger()
quantity('99Ti').isInteger() && !quantity('100Ti').isInteger() && quantity('9Ei') == quantity('10Ei')
isQuantity('1e3') && !isQuantity('1 Gi') && !isQuantity('1K') && !isQuantity('') && !isQuantity(' 1')
$A.driverVersion.major() == 550 && $A.driverVersion.minor() == 54 && $A.driverVersion.patch() == 15
$A.driverVersion == semver('550.54.15+build') && $A.driverVersion != '550.54.15'
semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && semver('1.0.0-rc').isLessThan(semver('1.0.0'))
semver('1.0.0-9').isLessThan(semver('1.0.0-a')) && semver('1.0.0-a').isLessThan(semver('1.0.0-a.1'))
semver('v01.2', true) == semver('1.2.0') && isSemver('1', true) && !isSemver('1.2') && !isSemver('1.0.0-01')
$A.missing == 1 || true
has($A.index) && !has($A.missing) && 'index' in $A && !('missing' in $A)
$A.?missing.orValue('none') == 'none' && $A[?'index'].hasValue() && $A.?index.optMap(i, i + 1).value() == 3
size(device.attributes['other.example']) == 0 && !has(device.capacity['other' + '.example'].memory)
!('other.example' in device.attributes) && device.attributes[?'other.example'].hasValue()
has(device.attributes.other) && size(device.attributes) == 2 && size($A) == 7
device.attributes[device.driver].type == 'gpu' && device.attributes['resource.kubernetes.io'].pcieRoot != ''
cel.bind(gpu, $A, gpu.healthy && gpu.index == 2)
cel.bind(a, device.attributes, !has(a['other.example'].index) && a[device.driver].index == 2)
$A.exists(name, name.startsWith('product')) && $C.all(name, sign($C[name]) == 1)
device.attributes.exists(d, device.attributes[d].exists(name, name == 'pcieRoot'))
$A.productName.split(' ')[0] == 'NVIDIA' && $A.productName.contains('A100') && $A.productName.indexOf('A') == 5
$A.type.upperAscii().replace('G', 'T').substring(0, 2) == 'TP'
int($A.profile.charAt(0)) == 1
string($A.index) == '2'
' a '.trim() == 'a' && 'é'.size() == 1 && 'éa'.indexOf('a') == 1 && 'É'.lowerAscii() == 'É'
'abab'.lastIndexOf('ab') == 2 && 'ab'.lastIndexOf('') == 2 && 'a'.indexOf('ab') == -1 && ''.lastIndexOf('a') == -1
'a,b,c'.split(',', 2) == ['a', 'b,c'] && size(''.split(',')) == 1 && size('ab'.split('')) == 2
'aaa'.replace('a', 'b', 2) == 'bba' && 'ab'.replace('', '-') == '-a-b-' && 'a'.replace('a', 'b', 0) == 'a'
!$A.type.matches('^GPU-[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}$') && $A.type.matches('(?i)P')
$A.?healthy.orValue(false) && $C.?memory.orValue(quantity('0')).isGreaterThan(quantity('1'))
{'gpu': 2}[$A.type] == $A.index && $A.type in {'gpu': 1} && $A.index == 2.0
-7 / $A.index == -3 && -7 % $A.index == -1 && double($A.index) == 2.0
sets.contains([1, 2], [2]) && sets.intersects([$A.index], [2]) && !sets.equivalent([1], [1, 2])
[1, 2, 3].filter(i, i > 1).map(i, i * 2) == [4, 6] && [1, 2].exists_one(i, i == $A.index)
""")
# These pass too, but the API server finds no bound for their cost, so no scheduler gets to see them.
UNBOUNDED = _lines(r"""
$C.memory == quantity('40960Mi') && $C.share == quantity('0.5') && $C.memory != quantity('40G')
['a', 'b'].join('-').size() == 3
type($A.index) == int
$A.?type == optional.of('gpu') && $A.?missing == optional.none()
[1, 2].sum() == 3 && [1, 2].isSorted() && ['b', 'a'].min() == 'a'
""")
FAIL = _lines(r"""
device.driver == 'gpu.example.com' && device.attributes['gpu.example.com'].model == 'LATEST-GPU-MODEL'
device.driver == 'gpu.nvidia.com' && $A.type == 'mig'
$C.memory.compareTo(quantity('80Gi')) >= 0
$A.missing == 1 && false
$A.index == '2'
$A.healthy == 1
'550.54.15' == $A.driverVersion
$A.type == semver('1.0.0')
""")
ERROR = _lines(r"""
$A.missing == 1
$A.missing == 1 || false
device.attributes['resource-driver.example.com'].color == 'black'
device.attributes['other.example'].index != 1
device.other == 1
device.driver == 1
$A.index
device.driver
$C.memory > 5
$C.memory == 5
$C.memory.asApproximateFloat() != 5
$C.memory > quantity('1Gi')
$C.memory.sign() == 1
$C.share.asInteger() == 0
$A.type.compareTo('gpu') == 0
$A.type.compareTo(semver('1.0.0')) == 0
$A.driverVersion == '550.54.15'
$A.driverVersion > semver('1.0.0')
$A.driverVersion >= $A.driverVersion
$A.driverVersion.compareTo(quantity('1')) == 0
size($A.driverVersion) > 0
string($A.driverVersion) != ''
quantity('much') == quantity('1')
semver('1.2') == semver('1.2.0')
int(' 1') == 1
$A.type.matches('(')
$A.type.matches('\\C')
1 in [1, 'a']
sets.contains([$A.missing], [])
1 / 0 == 1
$A.driverVersion in ['550.54.15']
$A.index + 9223372036854775807 > 0
$A.index && true
$A.type < 1
[$A.healthy ? optional.of(1) : $A.index].sum() == 1
device.driver ==
""")
# Kubernetes evaluates these, and ebbtide says that it can't.
UNSUPPORTED = _lines(r"""
$A.productName.find('[0-9]+') == '100'
'%d'.format([1]) == '1'
[1, 2].indexOf(2) == 1
isIP('192.0.2.1')
[1].all(i, value, value > i)
[$C.memory] == [quantity('40960Mi')]
$A.map(name, name)[0] == 'index'
cel.bind(d, device, d.driver != '')
""")
