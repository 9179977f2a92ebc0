
U
from_real_power_of_two/in0Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ€
P
!from_real_power_of_two/rfft/ConstConst*
dtype0*
valueB:€
U
&from_real_power_of_two/rfft/fft_lengthConst*
dtype0*
valueB:€
„
from_real_power_of_two/rfftRFFTfrom_real_power_of_two/in0&from_real_power_of_two/rfft/fft_length*
Tcomplex0*
Treal0
U
from_real_power_of_two/RealRealfrom_real_power_of_two/rfft*

Tout0*
T0
U
from_real_power_of_two/ImagImagfrom_real_power_of_two/rfft*

Tout0*
T0
M
from_real_power_of_two/out0Identityfrom_real_power_of_two/Real*
T0
M
from_real_power_of_two/out1Identityfrom_real_power_of_two/Imag*
T0
S
to_real_power_of_two/in0Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
S
to_real_power_of_two/in1Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
p
to_real_power_of_two/ComplexComplexto_real_power_of_two/in0to_real_power_of_two/in1*

Tout0*
T0
O
 to_real_power_of_two/irfft/ConstConst*
dtype0*
valueB:€
T
%to_real_power_of_two/irfft/fft_lengthConst*
dtype0*
valueB:€
…
to_real_power_of_two/irfftIRFFTto_real_power_of_two/Complex%to_real_power_of_two/irfft/fft_length*
Tcomplex0*
Treal0
J
to_real_power_of_two/out0Identityto_real_power_of_two/irfft*
T0
N
from_real_prime/in0Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ‰
I
from_real_prime/rfft/ConstConst*
dtype0*
valueB:‰
N
from_real_prime/rfft/fft_lengthConst*
dtype0*
valueB:‰
o
from_real_prime/rfftRFFTfrom_real_prime/in0from_real_prime/rfft/fft_length*
Tcomplex0*
Treal0
G
from_real_prime/RealRealfrom_real_prime/rfft*

Tout0*
T0
G
from_real_prime/ImagImagfrom_real_prime/rfft*

Tout0*
T0
?
from_real_prime/out0Identityfrom_real_prime/Real*
T0
?
from_real_prime/out1Identityfrom_real_prime/Imag*
T0
L
to_real_prime/in0Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ…
L
to_real_prime/in1Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ…
[
to_real_prime/ComplexComplexto_real_prime/in0to_real_prime/in1*

Tout0*
T0
H
to_real_prime/irfft/ConstConst*
dtype0*
valueB:‰
M
to_real_prime/irfft/fft_lengthConst*
dtype0*
valueB:‰
p
to_real_prime/irfftIRFFTto_real_prime/Complexto_real_prime/irfft/fft_length*
Tcomplex0*
Treal0
<
to_real_prime/out0Identityto_real_prime/irfft*
T0
F
no_rows/in0Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿØ
A
no_rows/rfft/ConstConst*
dtype0*
valueB:Ø
F
no_rows/rfft/fft_lengthConst*
dtype0*
valueB:Ø
W
no_rows/rfftRFFTno_rows/in0no_rows/rfft/fft_length*
Tcomplex0*
Treal0
7
no_rows/RealRealno_rows/rfft*

Tout0*
T0
7
no_rows/ImagImagno_rows/rfft*

Tout0*
T0
/
no_rows/out0Identityno_rows/Real*
T0
/
no_rows/out1Identityno_rows/Imag*
T0
]
fft_loose/in0Placeholder*
dtype0*2
shape):'ÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿ
]
fft_loose/in1Placeholder*
dtype0*2
shape):'ÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿ
O
fft_loose/ComplexComplexfft_loose/in0fft_loose/in1*

Tout0*
T0
7
fft_loose/FFTFFTfft_loose/Complex*
Tcomplex0
:
fft_loose/RealRealfft_loose/FFT*

Tout0*
T0
:
fft_loose/ImagImagfft_loose/FFT*

Tout0*
T0
3
fft_loose/out0Identityfft_loose/Real*
T0
3
fft_loose/out1Identityfft_loose/Imag*
T0
^
ifft_loose/in0Placeholder*
dtype0*2
shape):'ÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿ
^
ifft_loose/in1Placeholder*
dtype0*2
shape):'ÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿ
R
ifft_loose/ComplexComplexifft_loose/in0ifft_loose/in1*

Tout0*
T0
;
ifft_loose/IFFTIFFTifft_loose/Complex*
Tcomplex0
=
ifft_loose/RealRealifft_loose/IFFT*

Tout0*
T0
=
ifft_loose/ImagImagifft_loose/IFFT*

Tout0*
T0
5
ifft_loose/out0Identityifft_loose/Real*
T0
5
ifft_loose/out1Identityifft_loose/Imag*
T0
_
fft2d_loose/in0Placeholder*
dtype0*2
shape):'ÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿ
_
fft2d_loose/in1Placeholder*
dtype0*2
shape):'ÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿ
U
fft2d_loose/ComplexComplexfft2d_loose/in0fft2d_loose/in1*

Tout0*
T0
?
fft2d_loose/FFT2DFFT2Dfft2d_loose/Complex*
Tcomplex0
@
fft2d_loose/RealRealfft2d_loose/FFT2D*

Tout0*
T0
@
fft2d_loose/ImagImagfft2d_loose/FFT2D*

Tout0*
T0
7
fft2d_loose/out0Identityfft2d_loose/Real*
T0
7
fft2d_loose/out1Identityfft2d_loose/Imag*
T0
C
one_point/in0Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
C
one_point/in1Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
O
one_point/ComplexComplexone_point/in0one_point/in1*

Tout0*
T0
7
one_point/FFTFFTone_point/Complex*
Tcomplex0
:
one_point/RealRealone_point/FFT*

Tout0*
T0
:
one_point/ImagImagone_point/FFT*

Tout0*
T0
3
one_point/out0Identityone_point/Real*
T0
3
one_point/out1Identityone_point/Imag*
T0
P
no_points/in0Placeholder*
dtype0*%
shape:ÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿ
P
no_points/in1Placeholder*
dtype0*%
shape:ÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿ
O
no_points/ComplexComplexno_points/in0no_points/in1*

Tout0*
T0
7
no_points/FFTFFTno_points/Complex*
Tcomplex0
:
no_points/RealRealno_points/FFT*

Tout0*
T0
:
no_points/ImagImagno_points/FFT*

Tout0*
T0
3
no_points/out0Identityno_points/Real*
T0
3
no_points/out1Identityno_points/Imag*
T0
A
doubles/in0Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
A
doubles/in1Placeholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
I
doubles/ComplexComplexdoubles/in0doubles/in1*

Tout0*
T0
3
doubles/FFTFFTdoubles/Complex*
Tcomplex0
6
doubles/RealRealdoubles/FFT*

Tout0*
T0
6
doubles/ImagImagdoubles/FFT*

Tout0*
T0
/
doubles/out0Identitydoubles/Real*
T0
/
doubles/out1Identitydoubles/Imag*
T0"ª